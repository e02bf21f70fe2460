EMULATOR = STORE / "emulators/{key}/best-loss.safetensors"
EMULATOR_ERRORS = OUT / "emulators/{checkpoint}.json"
PAINTED = STORE / "painted/{key}/{block}{contents}.zarr"


rule train_emulator:
    """Train the emulator of one tracer, or of both."""
    input:
        lambda w: study.pair_files("targets"),
    output:
        main=EMULATOR,
        best_pk=STORE / "emulators/{key}/best-pk.safetensors",
    log:
        log_of(EMULATOR),
    benchmark:
        benchmark_of(EMULATOR)
    # All painting waits for it, and for its targets, so boxes fill the other cores meanwhile.
    priority: 1
    conda:
        ENVIRONMENT
    threads: study.threads("train_emulator")
    resources:
        **requests(study, "train_emulator"),
    params:
        stage="emulators.train",
        job=as_json(stored),
    shell:
        RUN_STAGE


rule evaluate_emulator:
    """Test one checkpoint on boxes that it never saw."""
    input:
        lambda w: list(study.emulator_files(w.checkpoint).values()),
        lambda w: study.pair_files("targets", "large"),
    output:
        main=EMULATOR_ERRORS,
        slices=OUT / "emulators/{checkpoint}.safetensors",
    log:
        log_of(EMULATOR_ERRORS),
    benchmark:
        benchmark_of(EMULATOR_ERRORS)
    conda:
        ENVIRONMENT
    threads: study.threads("evaluate_emulator")
    resources:
        **requests(study, "evaluate_emulator"),
    params:
        stage="validation.evaluate",
        job=as_json(lambda w: study.evaluate_emulator(w.checkpoint)),
    shell:
        RUN_STAGE


rule paint:
    """Paint both tracers on a block of boxes, and take their spectra and projections, with or without the survey."""
    input:
        lambda w: study.paint_inputs(w.key, w.block),
    output:
        main=directory(PAINTED),
    log:
        log_of(PAINTED),
    benchmark:
        benchmark_of(PAINTED)
    conda:
        ENVIRONMENT
    threads: study.threads("paint")
    resources:
        **requests(study, "paint"),
    params:
        stage="painting.paint",
        job=as_json(stored),
    shell:
        RUN_STAGE
