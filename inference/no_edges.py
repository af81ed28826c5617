"""The likeliest edge among independent types that share a trend and differ between sequences.

python inference/no_edges.py
"""

import numpy as np

import bayestpp as bt

if __name__ == "__main__":
    print("sequences  seed  highest edge probability")
    for sequences in (100, 2000):
        for seed in range(3):
            rng = np.random.default_rng(seed)
            parameters = {
                "baseline": rng.uniform(0.1, 0.3, 10),
                "branching": 0,
                "decay": 1,
                "lag": 0,
                "level": np.repeat(rng.choice([0.5, 1.5], (sequences, 1)), 10, axis=1),
                "trend": np.tile(
                    1 + 0.8 * np.sin(np.linspace(0, rng.uniform(5, 20), 1000)), (10, 1)
                ),
            }
            model = bt.DelayedHawkes(max_lag=6)
            events = model.simulate(parameters, sequences=sequences, end=50, seed=rng)
            table = model.fit(events, seed=seed, progress=False).edges()
            print(f"{sequences:9}  {seed:4}  {table['probability'].max():.2f}", flush=True)
