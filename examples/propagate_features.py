"""One feature-propagation step of PointNet++, forward and back.

Features on a few points are interpolated to many, and go through a shared linear layer.
"""

import numpy as np

import gradops

rng = np.random.default_rng(0)
points = rng.random((2, 4096, 3))
centres = points[:, ::16]
features, linear = rng.standard_normal((2, 64, 256)), rng.standard_normal((32, 64, 1)) / 8

distance, idx = gradops.three_nn(points, centres)
weight = 1 / (distance + 1e-8)
weight /= weight.sum(2, keepdims=True)


def forward(features: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    spread = gradops.three_interpolate(features, idx, weight)
    output = gradops.conv(spread, linear)
    return 0.5 * np.square(output).sum(), spread, output


loss, spread, grad_output = forward(features)  # this loss's gradient is the output itself
grad_linear = gradops.conv_backward_weights(grad_output, spread, 1)
grad_spread = gradops.conv_backward_input(grad_output, linear, spread.shape)
grad_features = gradops.three_interpolate_backward(grad_spread, idx, weight, centres.shape[1])

nudge = 1e-3 * rng.standard_normal(features.shape)
measured = (forward(features + nudge)[0] - forward(features - nudge)[0]) / 2
print(f"loss {loss:.1f}, gradients of shapes {grad_features.shape} and {grad_linear.shape}")
error = abs(np.vdot(grad_features, nudge) / measured - 1)
print(f"relative error against a finite difference: {error:.1e}")
