POSTERIOR = OUT / "scenarios/{scenario}/posterior.safetensors"
METRICS = OUT / "scenarios/{scenario}/metrics.json"
REPEAT = OUT / "scenarios/{scenario}/repeats/{run}/metrics.json"


rule train_posterior:
    """Train one scenario's posterior."""
    input:
        lambda w: study.posterior_inputs(study.train_posterior(w.scenario)),
    output:
        main=POSTERIOR,
    log:
        log_of(POSTERIOR),
    benchmark:
        benchmark_of(POSTERIOR)
    conda:
        ENVIRONMENT
    threads: study.threads("train_posterior")
    resources:
        **requests(study, "train_posterior"),
    params:
        stage="posteriors.train",
        job=as_json(lambda w: study.train_posterior(w.scenario)),
    shell:
        RUN_STAGE


rule repeat_training:
    """Train and test one scenario again, from another seed, on fewer boxes, without the survey, or as a companion."""
    input:
        lambda w: study.posterior_inputs(study.repeat_training(w.scenario, w.run)),
    output:
        main=REPEAT,
        model=REPEAT.with_name("posterior.safetensors"),
        prior=REPEAT.with_name("prior.safetensors"),
    log:
        log_of(REPEAT),
    benchmark:
        benchmark_of(REPEAT)
    conda:
        ENVIRONMENT
    threads: study.threads("repeat_training")
    resources:
        **requests(study, "repeat_training"),
    params:
        stage="posteriors.repeat",
        job=as_json(lambda w: study.repeat_training(w.scenario, w.run)),
    shell:
        RUN_STAGE


rule evaluate_posterior:
    """Measure one scenario's FoM, bias and coverage; audit its use of labels; and test it on target boxes."""
    input:
        rules.train_posterior.output,
        lambda w: study.posterior_inputs(study.evaluate_posterior(w.scenario)),
        lambda w: study.find_companion(w.scenario) or [],
        list(study.emulator_files().values()),
    output:
        main=METRICS,
        fiducial=OUT / "scenarios/{scenario}/fiducial.safetensors",
        prior=OUT / "scenarios/{scenario}/prior.safetensors",
        familiarity=METRICS.with_name(FAMILIARITY),
    log:
        log_of(METRICS),
    benchmark:
        benchmark_of(METRICS)
    conda:
        ENVIRONMENT
    threads: study.threads("evaluate_posterior")
    resources:
        **requests(study, "evaluate_posterior"),
    params:
        stage="posteriors.evaluate",
        job=as_json(lambda w: study.evaluate_posterior(w.scenario)),
    shell:
        RUN_STAGE
