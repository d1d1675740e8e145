"""Drive a pendulum with an exported policy. It needs only onnxruntime, and the numpy that comes with that.

gambol train Pendulum-v1 --prior SE_0.25_1 --out runs/pendulum
gambol export runs/pendulum --onnx pendulum.onnx
python examples/onnx_robot.py pendulum.onnx
"""

import sys

import numpy as np
import onnxruntime


def numpy_type(onnx_type):
    """Turn a name such as tensor(uint8) into numpy's. ONNX's float has 32 bits."""
    name = onnx_type.removeprefix("tensor(").removesuffix(")")
    return np.float32 if name == "float" else np.dtype(name)


class Controller:
    """Runs an exported graph for one robot, and carries its state from step to step."""

    def __init__(self, path):
        self._session = onnxruntime.InferenceSession(path)
        self._outputs = [output.name for output in self._session.get_outputs()]
        self._types = {each.name: numpy_type(each.type) for each in self._session.get_inputs()}
        self.reset()

    def reset(self):
        """Call it when an episode begins. A state is any input that has a `next_` output, and starts as zeros."""
        states = (each for each in self._session.get_inputs() if f"next_{each.name}" in self._outputs)
        self._state = {each.name: np.zeros((1, *each.shape[1:]), np.float32) for each in states}

    def act(self, observation):
        """`observation` is an array, or a dict of them such as a camera's frame and the joints' angles."""
        if isinstance(observation, dict):
            parts = {f"observation.{key}": value for key, value in observation.items()}
        else:
            parts = {"observation": observation}
        inputs = {name: np.array([value], self._types[name]) for name, value in parts.items()} | self._state
        outputs = dict(zip(self._outputs, self._session.run(None, inputs), strict=True))
        self._state = {name: outputs[f"next_{name}"] for name in self._state}
        if not outputs["valid"][0]:  # The state is unharmed, so a robot could also hold its last action and go on.
            raise ValueError(f"the policy cannot read the observation {observation}")
        return outputs["action"][0]


if __name__ == "__main__":
    controller = Controller(sys.argv[1])
    angle = 3.0
    speed = 0.0
    total = 0.0
    for _ in range(200):  # the physics of Pendulum-v1 stand in for a robot
        (torque,) = controller.act([np.cos(angle), np.sin(angle), speed])
        total -= ((angle + np.pi) % (2 * np.pi) - np.pi) ** 2 + 0.1 * speed**2 + 0.001 * torque**2
        speed = np.clip(speed + 0.05 * (15 * np.sin(angle) + 3 * torque), -8, 8)
        angle += 0.05 * speed
    print(f"return: {total:.1f}")
