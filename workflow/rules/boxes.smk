SPECTRA = study.spectra.folder / "spectra.safetensors"
BOXES = STORE / "boxes/{key}/{block}.zarr"
TARGETS = STORE / "targets/{key}/{block}.zarr"
GPU_TRIAL = OUT / "gpu_trial.json"


rule spectra:
    """Solve CLASS at a few values of Omega_m."""
    output:
        main=SPECTRA,
    log:
        log_of(SPECTRA),
    benchmark:
        benchmark_of(SPECTRA)
    conda:
        ENVIRONMENT
    threads: study.threads("spectra")
    resources:
        **requests(study, "spectra"),
    params:
        stage="boxes.solve_spectra",
        job=as_json(lambda w: study.spectra),
    shell:
        RUN_STAGE


rule simulate:
    """Run FastPM on a block of seeds."""
    input:
        spectra_for_boxes,
    output:
        main=directory(BOXES),
    log:
        log_of(BOXES),
    benchmark:
        benchmark_of(BOXES)
    conda:
        ENGINE_ENVIRONMENT
    threads: study.threads("simulate")
    resources:
        **requests(study, "simulate"),
    params:
        stage="boxes.simulate",
        job=as_json(lambda w: study.simulate(w.key, w.block)),
    shell:
        RUN_STAGE


rule targets:
    """Make the galaxy and HI maps that the emulators learn from, or are tested on."""
    input:
        rules.spectra.output,
        lambda w: study.dark_matter(w.key, w.block),
    output:
        main=directory(TARGETS),
    log:
        log_of(TARGETS),
    benchmark:
        benchmark_of(TARGETS)
    priority: 1
    conda:
        ENGINE_ENVIRONMENT
    threads: study.threads("targets")
    resources:
        **requests(study, "targets"),
    params:
        stage="targets.make",
        job=as_json(stored),
    shell:
        RUN_STAGE


rule gpu_trial:
    """Check in a minute that a job is given a GPU, and that the cuda engine is right on it."""
    output:
        main=GPU_TRIAL,
    log:
        log_of(GPU_TRIAL),
    conda:
        ENVIRONMENT
    resources:
        **requests(study, "gpu_trial"),
    params:
        stage="trial.try_gpu",
        job=as_json(lambda w: study.gpu_trial()),
    shell:
        RUN_STAGE
