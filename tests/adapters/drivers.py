"""One way to train in each framework, on gradients that the test chooses."""

import os
import pickle

import numpy as np
import pytest

import lingsched
from tests.support import params

KERAS_BACKEND = os.environ.get("KERAS_BACKEND", "tensorflow")


def plan_of(rate, optimizer, **schedules):
    named = {name: params(s) for name, s in {"learning_rate": rate, **schedules}.items()}
    return lingsched.Plan.Params().Set(schedules=named, optimizer=optimizer).Instantiate()


def import_keras():
    pytest.importorskip(KERAS_BACKEND)
    return pytest.importorskip("keras")


class Jax:
    def __init__(self, plan, weights, compiled=False, dtype="float32"):
        self.jax, optax = pytest.importorskip("jax"), pytest.importorskip("optax")
        from lingsched_jax import optimizers

        self.plan, self.optimizers, self.compilations = plan, optimizers, 0
        self._weights = {k: self.jax.numpy.asarray(w, dtype) for k, w in weights.items()}
        tx = optimizers.optimizer(plan)
        self.state = tx.init(self._weights)

        def step(weights, state, gradients):
            self.compilations += 1
            gradients = {k: self.jax.numpy.asarray(g, dtype) for k, g in gradients.items()}
            change, state = tx.update(gradients, state, weights)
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
        path.write_bytes(pickle.dumps(self.jax.tree.leaves((self._weights, self.state))))

    def load(self, path):
        layout = self.jax.tree.structure((self._weights, self.state))
        self._weights, self.state = self.jax.tree.unflatten(layout, pickle.loads(path.read_bytes()))


class Torch:
    def __init__(self, plan, weights, compiled=False, dtype="float32"):
        self.torch = torch = pytest.importorskip("torch")
        from lingsched.adapters.torch import optimizer

        self._weights = {
            name: torch.tensor(np.array(w), dtype=getattr(torch, dtype), requires_grad=True)
            for name, w in weights.items()
        }
        self.optimizer, self.scheduler = optimizer(plan, self._weights.items())
        self._accumulate, self._batches, self.compilations = plan.optimizer.accumulate, 0, 0

        def count(graph, _):
            self.compilations += 1
            return graph

        self._step = self.optimizer.step
        if compiled:
            torch.compiler.reset()
            self._step = torch.compile(lambda: self.optimizer.step(), backend=count)

    def step(self, gradients):
        for name, w in self._weights.items():
            slope = self.torch.tensor(np.array(gradients[name]), dtype=w.dtype)
            ((w * slope).sum() / self._accumulate).backward()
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
    """A model whose loss is the dot product of its weights and its input."""
    keras = import_keras()

    @keras.saving.register_keras_serializable("tests")
    class Dot(keras.Model):
        traces = 0

        def __init__(self, shapes, **more):
            super().__init__(**more)
            self.shapes = shapes
            self.own = [self.add_weight(shape, "zeros", name=name) for name, shape in shapes]
            self.built = True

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
    def __init__(self, plan, weights, compiled=False, dtype="float32"):
        self.keras, self._names = import_keras(), list(weights)
        from lingsched.adapters.keras import ScheduleCallback, optimizer

        self.model = dot_model(weights, dtype)
        # Keras compiles nothing of its own on PyTorch.
        jit = compiled and KERAS_BACKEND != "torch"
        self.model.compile(optimizer(plan), run_eagerly=not compiled, jit_compile=jit)
        self.model.optimizer.build(self.model.trainable_variables)
        self._callback = ScheduleCallback()

    @property
    def compilations(self):
        return 0 if KERAS_BACKEND == "torch" else self.model.traces

    def step(self, gradients):
        x = np.concatenate([np.ravel(gradients[name]) for name in self._names])
        self.model.train_on_batch(x[None].astype("float32"))

    def weights(self):
        values = (self.keras.ops.cast(w, "float32") for w in self.model.own)
        arrays = [self.keras.ops.convert_to_numpy(w).astype(float) for w in values]
        return dict(zip(self._names, arrays, strict=True))

    def observe(self, metric):
        self._callback.set_model(self.model)
        self._callback.on_epoch_end(0, {"val_loss": metric})

    def save(self, path):
        self.model.save_weights(f"{path}.weights.h5")

    def load(self, path):
        self.model.load_weights(f"{path}.weights.h5")


DRIVERS = {"keras": Keras, "optax": Jax, "pytorch": Torch}


def rates(driver, steps, metrics=()):
    """The rate of each update, from how far plain SGD moves a weight with a gradient of 1."""
    found = []
    for step in steps:
        if step in metrics:
            driver.observe(metrics[step])
        before = driver.weights()["w"]
        driver.step({"w": [1.0]})
        found.append((before - driver.weights()["w"]).item())
    return found
