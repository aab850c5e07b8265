"""The command is `tritflow train glasgow.npz --arch reference`: all 1,630 frames, teacher included.
A step is both passes and the update for 32 frames of `reference`, on one thread. A quantised step
also runs the teacher, which the FP32 baseline does not.

The default preset is compared with that of commit acdf816 in CPU time, without imports, on all
frames for 11 epochs instead of 110. The teacher and the stages keep their fractions, to the nearest
epoch.
"""

import os
import subprocess
import sys

import torch

from benchmarks.measurement import (
    ROOT,
    Measurement,
    extract_release,
    get_shared_path,
    measure_command,
    measure_seconds,
)
from tritflow.training.architecture import load_architecture
from tritflow.training.batches import to_feature_maps
from tritflow.training.config import Hyperparameters
from tritflow.training.distillation import TEACHER
from tritflow.training.float_model import FloatModel
from tritflow.training.integer_model import IntegerModel
from tritflow.training.runtime import configure_runtime
from tritflow.training.shift_rounding import ShiftRounding
from tritflow.training.steps import StepRunner, StepSettings
from tritflow_ir.types import Shape

TITLE = "Training time"

_TIMED_TRAINING = """
import sys, time, torch._dynamo, tritflow, tritflow.training.jobs
start = time.process_time()
tritflow.train(sys.argv[1], epochs=11, device="cpu", checkpoints=sys.argv[2], progress=False)
print(time.process_time() - start)
"""


def run_benchmark(directory, is_trial):
    yield from measure_step_times(side=8 if is_trial else 64)
    if not is_trial:
        data, model = get_shared_path("data/glasgow.npz"), directory / "model.onnx"
        usage = measure_command("train", data, "--arch", "reference", "-o", model)
        yield Measurement("One model", usage.seconds, "s", at_most=300)
        yield Measurement("Peak memory", usage.megabytes, "MB", at_most=2000)
        yield from compare_with_release(data, directory)


def compare_with_release(data, directory):
    release = extract_release(directory)

    def measure_training(root):
        packages = (str(root / name) for name in ("sw", "hw", "sim", "constraints"))
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(packages)}
        command = [sys.executable, "-c", _TIMED_TRAINING, data, directory / f"saved-{root.name}"]
        return float(subprocess.check_output(command, env=environment))

    released, current = map(measure_training, (release, ROOT))
    note = f"{current:.1f} s and {released:.1f} s"
    yield Measurement(
        "Default preset over release", current / released, "x", at_most=0.5, note=note
    )


def measure_step_times(side):
    reference, generator = load_architecture("reference"), torch.Generator()
    feature_maps = to_feature_maps(
        torch.randint(256, (Hyperparameters.batch_size, side, side, 1), generator=generator)
    )
    model, teacher = (
        FloatModel(arch.build_convolutions(Shape(side, side, 1)), arch.build_dense(5), generator)
        for arch in (reference, TEACHER)
    )
    teacher.eval().requires_grad_(False)

    targets = torch.eye(5)[torch.arange(len(feature_maps)) % 5]
    settings = torch.tensor(StepSettings(rate_factor=0.1, dense_rate_factor=0.1, progress=0.5))

    def measure_step(module, set_progress=None, *, uses_teacher=True):
        runner = StepRunner(module, Hyperparameters(), set_progress)

        def run_step():
            teacher_logits = teacher(feature_maps) if uses_teacher else None
            runner.run_step(settings, feature_maps, targets, teacher_logits)

        return measure_seconds(run_step, repeat_count=20)

    with configure_runtime(mac_count=0):
        fp32 = measure_step(model, uses_teacher=False)
        model.is_quantised = True
        ternary = measure_step(model, model.set_blend)
        model.freeze_convolutions()
        tuning = measure_step(model, ShiftRounding(model).set_progress)
        integer = measure_step(IntegerModel(model, feature_maps, reference.multiplier_bits))
    yield Measurement("An FP32 step", 1000 * fp32, "ms")
    yield Measurement("A ternary step over an FP32 step", ternary / fp32, "x", at_most=2)
    yield Measurement("A tuning step over an FP32 step", tuning / fp32, "x", at_most=2)
    yield Measurement("An integer step over an FP32 step", integer / fp32, "x", at_most=2)
