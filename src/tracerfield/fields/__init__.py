"""Operations on periodic cubes: arrays in, arrays out."""
