"""One way to train in each framework, on gradients that the test chooses.

A driver is built from a plan and the first weights, as arrays by name. Each one has:

    step(gradients)          Trains on one batch, whose gradients are given by name.
    weights()                The weights as they are now, as NumPy arrays by name.
    observe(metric)          Gives an evaluation to any `DevBased` in the plan.
    save(path), load(path)   A checkpoint, made in the framework's own way.
    compilations             If it is `compiled`, how often the framework has traced the step.
"""

import os
import pickle

import numpy as np
import pytest

import lingsched
from tests.support import params

KERAS_BACKEND = os.environ.get("KERAS_BACKEND", "tensorflow")


def plan_of(rate, optimizer, **schedules):
    """A plan, from the specs of its schedules and the fields of its optimizer."""
    specs = {"learning_rate": rate, **schedules}
    named = {name: params(spec) for name, spec in specs.items()}
    return lingsched.Plan.Params().Set(schedules=named, optimizer=optimizer).Instantiate()


def import_keras():
    pytest.importorskip(KERAS_BACKEND)
    return pytest.importorskip("keras")


def skip_without_muon(framework):
    """Older releases of each framework have none that we can use."""
    if framework == "keras" and not hasattr(import_keras().optimizers.Muon, "lr_adjust"):
        pytest.skip("this Keras has no usable Muon")
    if framework.startswith("pytorch") and not hasattr(pytest.importorskip("torch").optim, "Muon"):
        pytest.skip("this PyTorch has no Muon")
    if framework == "optax" and not hasattr(pytest.importorskip("optax").contrib, "muon"):
        pytest.skip("this optax has no Muon")


class Jax:
    def __init__(self, plan, weights, compiled=False, dtype="float32", factory=None):
        self.jax = pytest.importorskip("jax")
        optax = pytest.importorskip("optax")
        from lingsched_jax import optimizers

        def as_arrays(values):
            return {name: self.jax.numpy.asarray(value, dtype) for name, value in values.items()}

        self.plan = plan
        self.optimizers = optimizers
        self.compilations = 0
        self._weights = as_arrays(weights)
        tx = optimizers.optimizer(plan, factory=factory)
        self.state = tx.init(self._weights)

        def step(weights, state, gradients):
            self.compilations += 1  # Under `jit`, this line runs only while JAX traces.
            change, state = tx.update(as_arrays(gradients), state, weights)
            return optax.apply_updates(weights, change), state

        self._step = self.jax.jit(step) if compiled else step

    def step(self, gradients):
        gradients = {name: np.asarray(g, "float32") for name, g in gradients.items()}
        self._weights, self.state = self._step(self._weights, self.state, gradients)

    def weights(self):
        return {name: np.asarray(w, float) for name, w in self._weights.items()}

    def observe(self, metric):
        self.state = self.optimizers.observe(self.plan, self.state, metric)

    def save(self, path):
        leaves = self.jax.tree.leaves((self._weights, self.state))
        path.write_bytes(pickle.dumps(leaves))

    def load(self, path):
        layout = self.jax.tree.structure((self._weights, self.state))
        leaves = pickle.loads(path.read_bytes())
        self._weights, self.state = self.jax.tree.unflatten(layout, leaves)


class Torch:
    def __init__(self, plan, weights, compiled=False, dtype="float32"):
        torch = pytest.importorskip("torch")
        from lingsched.adapters.torch import optimizer

        self.torch = torch
        self._weights = {
            name: torch.tensor(np.array(w), dtype=getattr(torch, dtype), requires_grad=True)
            for name, w in weights.items()
        }
        self.optimizer, self.scheduler = optimizer(plan, self._weights.items())
        self._accumulate = plan.optimizer.accumulate
        self._batches = 0
        self.compilations = 0

        def counting_backend(graph, example_inputs):
            self.compilations += 1
            return graph

        self._step = self.optimizer.step
        if compiled:
            torch.compiler.reset()
            self._step = torch.compile(lambda: self.optimizer.step(), backend=counting_backend)

    def step(self, gradients):
        for name, w in self._weights.items():
            slope = self.torch.tensor(np.array(gradients[name]), dtype=w.dtype)
            loss = (w * slope).sum()
            (loss / self._accumulate).backward()
        self._batches += 1
        if self._batches % self._accumulate == 0:
            self._step()
            self.scheduler.step()
            self.optimizer.zero_grad(set_to_none=False)

    def weights(self):
        return {name: w.detach().double().numpy() for name, w in self._weights.items()}

    def observe(self, metric):
        self.scheduler.observe(metric)

    def save(self, path):
        parts = self._weights, self.optimizer.state_dict(), self.scheduler.state_dict()
        self.torch.save(parts, path)

    def load(self, path):
        weights, optimizer, scheduler = self.torch.load(path, weights_only=True)
        for name, w in self._weights.items():
            w.data.copy_(weights[name])
        self.scheduler.load_state_dict(scheduler)
        self.optimizer.load_state_dict(optimizer)


def dot_model(weights, dtype="float32"):
    """A model whose gradient is its input, since its loss is the dot product with its weights."""
    keras = import_keras()

    @keras.saving.register_keras_serializable("tests")
    class Dot(keras.Model):
        traces = 0

        def __init__(self, shapes, **more):
            super().__init__(**more)
            self.shapes = shapes
            self.own = [
                self.add_weight(shape, initializer="zeros", name=name) for name, shape in shapes
            ]
            self.built = True

        def get_config(self):
            return {"shapes": self.shapes, "dtype": self.dtype}

        def call(self, x):
            Dot.traces += 1
            flat = keras.ops.concatenate([keras.ops.reshape(w, [-1]) for w in self.own])
            return keras.ops.sum(flat * x, axis=1)

        def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None, training=True):
            return keras.ops.cast(keras.ops.mean(y_pred), "float32")

    model = Dot([(name, np.shape(w)) for name, w in weights.items()], dtype=dtype)
    for variable, w in zip(model.own, weights.values(), strict=True):
        variable.assign(np.asarray(w, "float32"))
    return model


class Keras:
    def __init__(self, plan, weights, compiled=False, dtype="float32", factory=None):
        self.keras = import_keras()
        from lingsched.adapters.keras import ScheduleCallback, optimizer

        self._names = list(weights)
        self.model = dot_model(weights, dtype)
        # Keras compiles nothing of its own on PyTorch.
        jit = compiled and KERAS_BACKEND != "torch"
        self.model.compile(
            optimizer(plan, factory=factory), run_eagerly=not compiled, jit_compile=jit
        )
        # Built now, so that a checkpoint can be loaded before the first step.
        self.model.optimizer.build(self.model.trainable_variables)
        self._callback = ScheduleCallback()

    @property
    def compilations(self):
        return 0 if KERAS_BACKEND == "torch" else self.model.traces

    def step(self, gradients):
        example = np.concatenate([np.ravel(gradients[name]) for name in self._names])
        self.model.train_on_batch(np.array([example], "float32"))

    def weights(self):
        ops = self.keras.ops
        return {
            name: ops.convert_to_numpy(ops.cast(w, "float32")).astype(float)
            for name, w in zip(self._names, self.model.own, strict=True)
        }

    def observe(self, metric):
        self._callback.set_model(self.model)
        self._callback.on_epoch_end(0, {"val_loss": metric})

    def save(self, path):
        self.model.save_weights(f"{path}.weights.h5")

    def load(self, path):
        self.model.load_weights(f"{path}.weights.h5")


DRIVERS = {"keras": Keras, "optax": Jax, "pytorch": Torch}


def rates(driver, steps, metrics=()):
    """The rate of each update, from how far plain SGD moves the weight `w` with a gradient of 1.

    `metrics` has, by step, any evaluation to observe before that step's update.
    """
    found = []
    for step in steps:
        if step in metrics:
            driver.observe(metrics[step])
        before = driver.weights()["w"]
        driver.step({"w": [1.0]})
        found.append((before - driver.weights()["w"]).item())
    return found
