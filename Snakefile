from snakemake.utils import min_version

min_version("9.27")


include: "workflow/rules/common.smk"
include: "workflow/rules/boxes.smk"
include: "workflow/rules/emulators.smk"
include: "workflow/rules/posteriors.smk"
include: "workflow/rules/report.smk"
include: "workflow/rules/velocity.smk"


rule all:
    default_target: True
    input:
        rules.tables.output,
        rules.contours.output,
        rules.maps.output,
        rules.report.output,


rule velocity:
    input:
        rules.velocity_report.output,


onstart:
    require_site()


onsuccess:
    show_results()
