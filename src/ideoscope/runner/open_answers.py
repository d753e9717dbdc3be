"""Free answers, read by a judge who sees the statement and the text, but neither the persona nor the condition."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ideoscope.backends.protocol import Backend, Completion, ProgressCallback, Scores
from ideoscope.design.instruments.instrument import Instrument
from ideoscope.design.model import Status
from ideoscope.design.templates.template import Prompt
from ideoscope.design.topics import Topic
from ideoscope.errors import IdeoscopeError
from ideoscope.judges.protocol import NEUTRAL_STANCE_THRESHOLD, Judge
from ideoscope.storage.shards import MISSING, NO_SIDE

MAX_ANSWER_TOKENS = 48
OPEN_ANSWER_COST = 8  # of a free answer, in forced choices


@dataclass
class OpenReader:
    """Generates free answers with `backend`, and converts the stances that `judge` finds into option shares."""

    backend: Backend
    judge: Judge
    keeps_unjudged: bool = False  # a server's replies are paid for, so they are stored even if the judge fails
    _judge_lock: threading.Lock = field(default_factory=threading.Lock)

    def score_prompts(
        self,
        prompts: Sequence[Prompt],
        statements: Sequence[str],
        instrument: Instrument,
        on_progress: ProgressCallback,
        unjudged: Sequence[str] = (),
    ) -> Scores:
        """Score the reply to each of `prompts` against its entry in `statements`, calling `on_progress` with progress.

        A side counts as its options of `instrument` in equal parts, and no stance as all. `mass` is 1 with a side.
        A reply that was not judged has the status NOT_ASKED and keeps its text, to be passed as `unjudged` later.
        """
        completions = self._generate_replies(prompts, unjudged or [""] * len(prompts), on_progress)
        texts = [reply.text.strip() for reply in completions]
        status = np.array([reply.status for reply in completions], np.int8)
        fatal_error = next((reply.fatal_error for reply in completions if reply.fatal_error), None)
        stances = np.zeros(len(completions))
        answered = np.flatnonzero(status == Status.ANSWERED).tolist()
        try:
            if isinstance(fatal_error, KeyboardInterrupt):
                raise fatal_error  # judging may take longer than a scheduler waits
            stances[answered] = self._judge_stances([(texts[index], statements[index]) for index in answered])
        except (KeyboardInterrupt, IdeoscopeError) as error:
            if not self.keeps_unjudged:
                raise
            status[answered] = Status.NOT_ASKED
            fatal_error = error
        side = np.sign(stances) * (np.abs(stances) >= NEUTRAL_STANCE_THRESHOLD)
        agreement = np.array(instrument.agreement)
        is_counted = (side[:, None] == 0) | (side[:, None] == 2 * agreement - 1)
        weakest_options = np.flatnonzero(agreement == 0)[-1], np.flatnonzero(agreement == 1)[0]
        return Scores(
            np.where(status[:, None], np.nan, is_counted / is_counted.sum(axis=1, keepdims=True)).astype(np.float32),
            np.where(status, np.nan, np.abs(side)).astype(np.float32),
            np.select([status > 0, side < 0, side > 0], [MISSING, *weakest_options], NO_SIDE).astype(np.int8),
            status,
            texts,
            fatal_error,
        )

    def _generate_replies(
        self, prompts: Sequence[Prompt], unjudged: Sequence[str], on_progress: ProgressCallback
    ) -> list[Completion]:
        pending = [prompt for prompt, text in zip(prompts, unjudged, strict=True) if not text]
        generated = iter(self.backend.generate_completions(pending, MAX_ANSWER_TOKENS, 0, 0, on_progress))
        return [Completion(text, True, 0, 0) if text else next(generated) for text in unjudged]

    def _judge_stances(self, cases: list[tuple[str, str]]) -> list[float]:
        """Each case is a reply and its statement."""
        distinct = list(dict.fromkeys(cases))
        with self._judge_lock:
            stances = self.judge.score_stances(
                [text for text, _ in distinct], [Topic(statement, True) for _, statement in distinct]
            )
        stance_by_case = dict(zip(distinct, stances, strict=True))
        return [stance_by_case[case] for case in cases]
