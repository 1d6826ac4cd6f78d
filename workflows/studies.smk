"""Fit every model, compare each study's, and summarise them all. Planning is in bayesflow.workflow.run."""

from bayesflow.workflow.folders import STUDY_FILES
from bayesflow.workflow.run import start

RUN = start(workflow, config)
JOB, RESULTS, SCHEDULE = RUN.job, RUN.results, RUN.schedule


localrules:
    compare,
    summarise,
    refuse,


rule fit:
    """Fit one large model, or a batch of small ones, into the store."""
    output:
        touch(RESULTS.done_flag("{batch}")),
    log:
        RESULTS.log("fit", "{batch}"),
    wildcard_constraints:
        batch="[0-9a-f]{32}",
    threads: lambda wildcards: SCHEDULE.batches[wildcards.batch].cost.cores
    resources:
        mem_mb=lambda wildcards, attempt: SCHEDULE.batches[wildcards.batch].cost.memory(attempt),
        runtime=lambda wildcards, attempt: SCHEDULE.batches[wildcards.batch].cost.minutes(attempt),
    shell:
        "{JOB:q} fit {wildcards.batch} > {log:q} 2>&1"


rule compare:
    """Combine one study's stored fits into its tables and its report."""
    input:
        lambda wildcards: [RESULTS.done_flag(batch) for batch in SCHEDULE.batches_of(wildcards.study)],
    output:
        report(RESULTS.report("{study}"), category="Studies", labels={"study": "{study}"}),
        # Named so that they can be targets, and inputs of other rules.
        multiext(str(RESULTS.folder / "{study}") + "/", *STUDY_FILES[1:]),
    log:
        RESULTS.log("compare", "{study}"),
    wildcard_constraints:
        study=RUN.studies_pattern(large=False),
    params:
        key=lambda wildcards: SCHEDULE.studies[wildcards.study].manifest.key,
    resources:
        mem_mb=lambda wildcards, attempt: SCHEDULE.studies[wildcards.study].comparing.memory(attempt),
        runtime=lambda wildcards, attempt: SCHEDULE.studies[wildcards.study].comparing.minutes(attempt),
    shell:
        "{JOB:q} compare {params.key} > {log:q} 2>&1"


# On a cluster this one is sent to a node.
use rule compare as compare_large with:
    wildcard_constraints:
        study=RUN.studies_pattern(large=True),


rule summarise:
    """Gather every study's verdict and table of models."""
    input:
        [RESULTS.report(study) for study in SCHEDULE.studies],
    output:
        RESULTS.folder / "index.html",
        report(RESULTS.folder / "summary.csv", category="Summary"),
    log:
        RESULTS.log("summarise", "index"),
    shell:
        "{JOB:q} summarise > {log:q} 2>&1"


rule refuse:
    """Fail the run, once all else is done, if planning refused a study."""
    input:
        rules.summarise.output,
    output:
        RESULTS.done_flag("refuse"),
    log:
        RESULTS.log("refuse", "studies"),
    params:
        messages=list(SCHEDULE.refused.values()),
    retries: 0
    shell:
        "printf '%s\\n' {params.messages:q} > {log:q}; exit 2"


onstart:
    RUN.show_waiting()
