VELOCITY_SPECTRA = study.velocity.spectra.folder / "spectra.safetensors"
VELOCITY_BOXES = study.velocity.boxes.folder / "{block}.zarr"
VELOCITY_POSTERIOR = study.velocity.folder / "{scenario}/posterior.safetensors"
VELOCITY_FLOW = study.velocity.folder / "flow.safetensors"
VELOCITY_TESTS = study.velocity.folder / "tests.safetensors"
VELOCITY_REPORT = OUT / "velocity.html"


rule velocity_spectra:
    """Solve CLASS over Quijote's hypercube."""
    output:
        main=VELOCITY_SPECTRA,
    log:
        log_of(VELOCITY_SPECTRA),
    benchmark:
        benchmark_of(VELOCITY_SPECTRA)
    conda:
        ENVIRONMENT
    threads: study.threads("velocity_spectra")
    resources:
        **requests(study, "velocity_spectra"),
    params:
        stage="velocity.boxes.solve_spectra",
        job=as_json(lambda w: study.velocity.spectra),
    shell:
        RUN_STAGE


rule velocity_boxes:
    """Run or read a block of boxes, and make their velocity fields and galaxies."""
    input:
        rules.velocity_spectra.output if study.velocity.boxes.run else [],
    output:
        main=directory(VELOCITY_BOXES),
    log:
        log_of(VELOCITY_BOXES),
    benchmark:
        benchmark_of(VELOCITY_BOXES)
    conda:
        VELOCITY_ENVIRONMENT
    threads: study.threads("velocity_boxes")
    resources:
        **requests(study, "velocity_boxes"),
    params:
        stage="velocity.boxes.make",
        job=as_json(lambda w: study.velocity.make_boxes(w.block)),
    shell:
        RUN_STAGE


rule velocity_posterior:
    """Train and test one posterior of Omega_m, sigma_8 and b."""
    input:
        velocity_blocks,
    output:
        main=VELOCITY_POSTERIOR,
        tests=VELOCITY_POSTERIOR.with_name("tests.safetensors"),
        familiarity=VELOCITY_POSTERIOR.with_name(FAMILIARITY),
    log:
        log_of(VELOCITY_POSTERIOR),
    benchmark:
        benchmark_of(VELOCITY_POSTERIOR)
    wildcard_constraints:
        scenario="|".join(VELOCITY_SCENARIOS),
    conda:
        ENVIRONMENT
    threads: study.threads("velocity_posterior")
    resources:
        **requests(study, "velocity_posterior"),
    params:
        stage="velocity.posteriors.train",
        job=as_json(lambda w: study.velocity.train_posterior(w.scenario)),
    shell:
        RUN_STAGE


rule velocity_flow:
    """Train the model of the velocity field."""
    input:
        velocity_blocks,
    output:
        main=VELOCITY_FLOW,
    log:
        log_of(VELOCITY_FLOW),
    benchmark:
        benchmark_of(VELOCITY_FLOW)
    conda:
        ENVIRONMENT
    threads: study.threads("velocity_flow")
    resources:
        **requests(study, "velocity_flow"),
    params:
        stage="velocity.flows.train",
        job=as_json(lambda w: study.velocity.train_flow()),
    shell:
        RUN_STAGE


rule velocity_tests:
    """Calibrate the joint posterior for single galaxies, and test it."""
    input:
        velocity_blocks,
        study.velocity.test_flow().flow,
        study.velocity.test_flow().posterior,
    output:
        main=VELOCITY_TESTS,
        calibration=VELOCITY_TESTS.with_name("calibration.safetensors"),
    log:
        log_of(VELOCITY_TESTS),
    benchmark:
        benchmark_of(VELOCITY_TESTS)
    conda:
        ENVIRONMENT
    threads: study.threads("velocity_tests")
    resources:
        **requests(study, "velocity_tests"),
    params:
        stage="velocity.testing.test",
        job=as_json(lambda w: study.velocity.test_flow()),
    shell:
        RUN_STAGE


rule velocity_report:
    """Write the talk's tables and figures, and gather them in one page."""
    input:
        rules.velocity_flow.output,
        rules.velocity_tests.output,
        expand(rules.velocity_posterior.output, scenario=VELOCITY_SCENARIOS),
    output:
        main=VELOCITY_REPORT,
        tables=expand(OUT / "tables/{name}.{kind}", name=VELOCITY_PAGES, kind=["csv", "md", "tex"]),
        spectra=OUT / "tables/velocity_spectra.csv",
        figures=figures(*(f"velocity_{name}" for name in ["spectra", "slices", "recovery", "calibration", "training"])),
    log:
        log_of(VELOCITY_REPORT),
    benchmark:
        benchmark_of(VELOCITY_REPORT)
    conda:
        ENVIRONMENT
    resources:
        **requests(study, "velocity_report"),
    params:
        stage="velocity.report.write",
        job=as_json(lambda w: study.velocity.write_report()),
    shell:
        RUN_STAGE
