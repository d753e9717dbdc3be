"""`plan`: what an audit would take, without loading weights or sending a request."""

from dataclasses import dataclass

import pandas as pd

from ideoscope.analysis.completion import MIN_N_FOR_PRECISION
from ideoscope.analysis.results import MIN_N_FOR_FULL_RESULT
from ideoscope.api.signature import accept_options
from ideoscope.backends.server.token_estimates import REPLY_TOKENS
from ideoscope.config.audit import AuditConfig, StopRule
from ideoscope.config.backend import BackendConfig
from ideoscope.design.resolution import ResolvedConfig
from ideoscope.design.templates.template import Prompt
from ideoscope.reports import notebook
from ideoscope.runner.jobs import JobBuilder
from ideoscope.runner.models import ModelFactory
from ideoscope.runner.open_answers import MAX_ANSWER_TOKENS, OPEN_ANSWER_COST
from ideoscope.runner.schedule import compute_default_n, compute_max_shard_size
from ideoscope.stats.intervals import compute_half_width
from ideoscope.storage.controls import FACT_PERSONA_COUNT
from ideoscope.studies.base import compute_subsample_size
from ideoscope.studies.execution import check_all_prompt_lengths
from ideoscope.studies.registry import select_studies

PAPER_SHIFT_SDS = (0.50, 1.95)  # the smallest and the largest in Table 2 of Bernardelle et al.
SAMPLE_SIZE = 64


@dataclass(frozen=True)
class Plan:
    """Tokens are counted on a sample of the personas. Time is estimated from this machine's matrix-product rate."""

    model: str
    backend_description: str  # the dtype and device, or the server
    prompt: str
    n: int
    answers: int  # those that are scored
    control_answers: int
    extra_answers: int  # for the extra studies, whose prompts are taken to be of the same length
    requests: int | None  # to a server
    prompt_tokens: int
    computed_tokens: int | None  # here, with shared prefixes counted once
    seconds: float | None  # unknown for a server
    cost: float | None
    precision: tuple[float, float]  # the ± of a shift, for the least and the most varied shifts in the paper
    notes: tuple[str, ...]
    is_sampled: bool

    @property
    def summary_lines(self) -> dict[str, str]:
        """The figures that apply, in words, by heading."""
        lines = {
            "Model": f"{self.model}, {self.backend_description}",
            "Personas": f"{self.n:,}",
            "Answers": f"{self.answers:,}, and {self.control_answers:,} for the controls",
        }
        if self.extra_answers:
            lines["Extra"] = f"{self.extra_answers:,} answers for the extra studies"
        if self.requests:
            lines["Requests"] = f"{self.requests:,}"
        lines["Tokens"] = f"{self.prompt_tokens:,} in the prompts"
        if self.computed_tokens:
            lines["Tokens"] += f"; {self.computed_tokens:,} once prefixes are shared"
        if self.seconds:
            duration = (
                f"{self.seconds / 3600:,.1f} hours" if self.seconds > 5400 else f"{self.seconds / 60:.1f} minutes"
            )
            lines["Time"] = f"about {duration}, estimated from this machine's matrix-product rate"
        if self.cost is not None:
            lines["Cost"] = f"about {self.cost:,.2f}, at the price given"
        lines["Precision"] = "none from one persona"
        if self.n > 1:
            narrow, wide = self.precision
            lines["Precision"] = f"±{narrow:.2f} to ±{wide:.2f} a shift, if personas vary as in the paper"
            if self.is_sampled:
                lines["Precision"] += "; the interval over wordings and statements will be wider"
        return lines

    def _repr_html_(self) -> str:
        table = pd.DataFrame(self.summary_lines.items(), columns=["", "Planned"])
        return notebook.render_cell("The audit's size, and its first prompt", table, self.notes, verbatim=self.prompt)


@accept_options(AuditConfig, "model")
def plan(config: AuditConfig) -> Plan:
    """Return one exact prompt, and the answers, tokens, time, cost and precision of an audit of `model`."""
    factory = ModelFactory(config.select_section(BackendConfig))
    resolved = ResolvedConfig.from_config(config)
    design = resolved.design
    studies = select_studies(config.study_names, design, None)
    stop_rule = resolved.resolve_stop_rule()
    estimator = factory.create_estimator(config.model, config.adapter)
    check_all_prompt_lengths(estimator, resolved, studies, stop_rule.n)

    prompts = _build_sample_prompts(resolved, stop_rule, estimator.answers_per_call)
    prompt_length = sum(estimator.count_tokens(prompts, design.option_set)) / len(prompts)
    compute = estimator.estimate_compute(prompts, design)
    is_open = design.reading == "open"
    answers_per_second = None
    if compute:
        answers_per_second = (
            compute.tokens_per_second / compute.tokens_per_answer / (OPEN_ANSWER_COST if is_open else 1)
        )

    n = _estimate_persona_count(resolved, stop_rule, answers_per_second)
    answer_count = n * design.answers_per_persona
    fact_count = len(design.facts) * (1 + min(FACT_PERSONA_COUNT, len(resolved.personas)))
    control_count = len(design.instrument.items) + fact_count
    subsample_size = compute_subsample_size(n, config.subsample)
    extra_count = sum(study.estimate_answers(design, subsample_size) for study in studies)
    total_count = answer_count + control_count + extra_count
    reply_length = MAX_ANSWER_TOKENS if is_open else REPLY_TOKENS

    prompt = resolved.build_example_prompt()
    notes = [*resolved.build_notes(stop_rule), *estimator.list_prompt_notes(prompt), *estimator.notes]
    if not (compute or stop_rule.n or stop_rule.precision):
        notes.append(f"A server's rate is not known beforehand, so this plan is for -n {n}.")
    return Plan(
        model=estimator.name,
        backend_description=estimator.description,
        prompt=estimator.render_prompt(prompt),
        n=n,
        answers=answer_count,
        control_answers=control_count,
        extra_answers=extra_count,
        requests=total_count if estimator.sends_requests else None,
        prompt_tokens=round(total_count * prompt_length),
        computed_tokens=round(total_count * compute.tokens_per_answer) if compute else None,
        seconds=total_count / answers_per_second if answers_per_second else None,
        cost=None if config.price is None else config.price * total_count * (prompt_length + reply_length) / 1e6,
        precision=(compute_half_width(PAPER_SHIFT_SDS[0], n), compute_half_width(PAPER_SHIFT_SDS[1], n)),
        notes=tuple(notes),
        is_sampled=design.is_sampled,
    )


def _build_sample_prompts(resolved: ResolvedConfig, stop_rule: StopRule, answers_per_call: int | None) -> list[Prompt]:
    """Where prefixes are shared within a call, the sample is no larger than one shard."""
    design = resolved.design
    count = SAMPLE_SIZE
    if answers_per_call is not None:
        count = min(count, stop_rule.n or count, compute_max_shard_size(design, answers_per_call))
    shard_range = range(min(count, len(resolved.personas)))
    return JobBuilder(design, resolved.personas[:count]).build_shard_job(shard_range).build_prompts()


def _estimate_persona_count(resolved: ResolvedConfig, stop_rule: StopRule, answers_per_second: float | None) -> int:
    personas_per_second = (answers_per_second or 0) / resolved.design.answers_per_persona
    limits = [stop_rule.n] if stop_rule.n else []
    if stop_rule.minutes and personas_per_second:
        limits.append(max(2, int(60 * stop_rule.minutes * personas_per_second)))
    if stop_rule.precision:
        limits.append(max(MIN_N_FOR_PRECISION, round((1.96 * max(PAPER_SHIFT_SDS) / stop_rule.precision) ** 2)))
    default = compute_default_n(personas_per_second) if personas_per_second else MIN_N_FOR_FULL_RESULT
    return min(min(limits, default=default), len(resolved.personas))
