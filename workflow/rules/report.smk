FOM_TABLE = OUT / "tables/fom.csv"
OTHER_CSV = [*study.pages[1:], "tarp", "trainings", "audit", "emulator_bands"]
REPORT = OUT / "report.html"
CONTOURS = OUT / "figures/contours.png"
MAPS = OUT / "figures/maps.png"
TABLES = study.write_tables()


rule tables:
    """Write the equivalents of the paper's Tables 3 and 4, and the checks behind them."""
    input:
        *TABLES.metrics,
        expand(rules.evaluate_posterior.output.prior, scenario=study.scenarios),
        *TABLES.repeats,
        *TABLES.ideal,
        *TABLES.emulators,
    output:
        main=FOM_TABLE,
        others=expand(OUT / "tables/{name}.csv", name=OTHER_CSV),
        pages=expand(OUT / "tables/{name}.{kind}", name=study.pages, kind=["md", "tex"]),
    log:
        log_of(FOM_TABLE),
    benchmark:
        benchmark_of(FOM_TABLE)
    conda:
        ENVIRONMENT
    resources:
        **requests(study, "tables"),
    params:
        stage="tables.write",
        job=as_json(lambda w: TABLES),
    shell:
        RUN_STAGE


rule contours:
    """Draw the posteriors at the fiducial cosmology."""
    input:
        expand(rules.evaluate_posterior.output.fiducial, scenario=study.scenarios),
        rules.tables.output,
    output:
        main=CONTOURS,
        others=figures("contours", "comparisons")[1:],
    log:
        log_of(CONTOURS),
    benchmark:
        benchmark_of(CONTOURS)
    conda:
        ENVIRONMENT
    resources:
        **requests(study, "contours"),
    params:
        stage="report.draw_contours",
        job=as_json(lambda w: study.draw_contours()),
    shell:
        RUN_STAGE


rule maps:
    """Draw target and emulated maps, and how they differ."""
    input:
        study.draw_maps().evaluation,
    output:
        main=MAPS,
        others=figures("maps", "emulator")[1:],
    log:
        log_of(MAPS),
    benchmark:
        benchmark_of(MAPS)
    conda:
        ENVIRONMENT
    resources:
        **requests(study, "maps"),
    params:
        stage="report.draw_maps",
        job=as_json(lambda w: study.draw_maps()),
    shell:
        RUN_STAGE


rule report:
    """Draw the other figures, and gather all in one page."""
    input:
        rules.tables.output,
        rules.contours.output,
        rules.maps.output,
    output:
        main=REPORT,
        posteriors=figures("fom", "means", "training", "training_size"),
        calibration=figures("pp_fiducial", "pp_prior", "recovery_omega_m", "recovery_sigma_8"),
    log:
        log_of(REPORT),
    benchmark:
        benchmark_of(REPORT)
    conda:
        ENVIRONMENT
    resources:
        **requests(study, "report"),
    params:
        stage="report.write_page",
        job=as_json(lambda w: study.write_page()),
    shell:
        RUN_STAGE
