"""The log-probability of each request's chosen token, at that request's own temperature.

Neither the scaled logits nor the log-probabilities of the whole vocabulary are ever stored.
"""

import numpy as np

import segarray as sa

VOCABULARY = 151_936

rng = np.random.default_rng(0)
temperatures = np.array([[0.2], [0.7], [1.0], [1.5]], np.float32)
logits = rng.normal(0, 3, (len(temperatures), VOCABULARY)).astype(np.float16)
# Sampling by the Gumbel-max trick.
chosen = np.argmax(logits / temperatures + rng.gumbel(size=logits.shape), axis=1, keepdims=True)

# The logsumexp of 16-bit floats is float32, so the difference keeps its precision.
scale = 1 / temperatures
log_probabilities = scale * sa.gather(logits, chosen, 1) - sa.logsumexp(logits, scale=scale, keepdims=True)

for temperature, token, value in zip(temperatures.flat, chosen.flat, log_probabilities.flat, strict=True):
    print(f"temperature {temperature:.1f}: token {token:6} has log-probability {value:.4f}")

scaled = logits.astype(np.float64) / temperatures
exact = np.take_along_axis(scaled, chosen, 1) - np.logaddexp.reduce(scaled, axis=1, keepdims=True)
np.testing.assert_allclose(log_probabilities, exact, rtol=0, atol=1e-4)
print("Matches the float64 reference")
