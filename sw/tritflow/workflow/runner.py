"""Running one step if it is out of date, without losing a model that it replaces."""

import shlex
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from tritflow.workflow.settings import Settings
from tritflow.workflow.state import State, StepRecord, hash_json
from tritflow_common.files import atomic_file
from tritflow_common.logs import get_logger

logger = get_logger(__name__)

# Takes the arguments after `tritflow`, and returns the command's standard output.
type CommandRunner = Callable[[list[str]], str]


@dataclass(frozen=True, kw_only=True)
class Step:
    """One command. It is current while `options` and the contents of `inputs` are unchanged.

    `log` receives its standard output. A step with no `outputs` and no `log` always runs.
    """

    arguments: Sequence[str | Path]
    options: Sequence[str] = ()
    inputs: Sequence[Path] = ()
    outputs: Sequence[Path] = ()
    log: Path | None = None
    alias: str | None = None  # Its name, if another step runs the same subcommand.

    @property
    def name(self) -> str:
        return self.alias or str(self.arguments[0])


@dataclass
class StepRunner:
    """`settings` are stored when a step succeeds, so that an invalid value is not remembered."""

    state: State
    settings: Settings
    run_command: CommandRunner
    completed_steps: list[str] = field(default_factory=list)

    def update(self, step: Step) -> None:
        """Run `step` unless its last run succeeded on the same inputs and its outputs remain."""
        input_digest = hash_json([step.options, [*map(self.state.compute_digest, step.inputs)]])
        output_digests = self._compute_output_digests(step)
        if output_digests and self.state.steps.get(step.name) == (input_digest, output_digests):
            return
        self._archive_models(step)
        # An earlier model stays valid until training replaces it; an earlier check result does not.
        if step.log:
            previous = self.state.steps.get(step.name, StepRecord(None, {}))
            self.state.steps[step.name] = previous._replace(input_digest=None)
            self.state.save()
            step.log.unlink(missing_ok=True)

        arguments = [*map(str, step.arguments), *step.options]
        logger.info(shlex.join(["tritflow", *arguments]))
        output = self.run_command(arguments)
        if step.log:
            write_log(step.log, output)
        self.state.steps[step.name] = StepRecord(input_digest, self._compute_output_digests(step))
        self.completed_steps.append(step.name)
        self.store_settings()

    def store_settings(self) -> None:
        self.state.settings = self.settings
        self.state.save()

    def is_output_of(self, step_name: str, path: Path) -> bool:
        """Return whether `path` holds what the last successful run of the step wrote there."""
        record = self.state.steps.get(step_name)
        digest = self.state.compute_digest(path)
        return bool(record and digest and record.output_digests.get(str(path)) == digest)

    def _compute_output_digests(self, step: Step) -> dict[str, str | None]:
        paths = [*step.outputs, *filter(None, [step.log])]
        return {str(path): self.state.compute_digest(path) for path in paths}

    def _archive_models(self, step: Step) -> None:
        """Copy each model that `step` replaces to `models/`, unless it is the step's own copy."""
        directory = self.state.path.with_name("models")
        for model in step.outputs:
            if model.suffix != ".onnx" or not (digest := self.state.compute_digest(model)):
                continue
            if step.name != "train" and self.is_output_of(step.name, model):
                continue
            archive = next(directory.glob(f"*-{digest[:12]}.onnx"), None)
            if archive is None:
                modified = datetime.fromtimestamp(model.stat().st_mtime)
                archive = directory / f"{modified:%Y%m%d-%H%M%S}-{digest[:12]}.onnx"
                with atomic_file(archive) as temporary:
                    shutil.copyfile(model, temporary)
            logger.info(f"The earlier {model} is kept as {archive}")
            if model.is_symlink():  # Writing through the link would replace the user's own file.
                Path(shutil.copyfile(archive, archive.with_suffix(".part"))).replace(model)


def write_log(path: Path, text: str) -> None:
    with atomic_file(path) as temporary:
        temporary.write_text(text, encoding="utf-8", errors="backslashreplace")
