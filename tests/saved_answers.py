"""Answers that between them need every part of a saved fit."""


def answers(fit):
    edges = fit.edges()
    found = {
        "edges": edges.filter(["probability", "branching", "delay"]).fillna(-1),
        "weights": fit.graph(at=[5, 20], since_start=True)["weight"][0],
        "kernels": fit.kernels(at=[1, 2])["kernel"],
        "stored scores": fit._groups["log_likelihood"]["events"][0, 0],
    }
    if fit.method == "amortized":
        found["encoded lags"] = fit.lags(exact=False)["lag"]
    return {name: values.to_numpy().ravel().tolist() for name, values in found.items()}
