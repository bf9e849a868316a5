"""Runs scikit-learn's PCA and ridge regression on Tensors: `python examples/scikit_learn.py`."""

import os

os.environ["SCIPY_ARRAY_API"] = "1"  # scikit-learn's dispatch needs this before SciPy is imported

import sklearn
from sklearn.datasets import load_diabetes
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import tensorweft as tw


def fit_and_report(name, features, targets):
    model = make_pipeline(StandardScaler(), PCA(6, svd_solver="covariance_eigh"), Ridge(solver="svd"))
    model.fit(features[:350], targets[:350])
    predictions, score = model.predict(features[350:]), model.score(features[350:], targets[350:])
    print(f"{name}: R² {score:.4f}, predictions as {type(predictions).__name__}")


if __name__ == "__main__":
    data = load_diabetes(return_X_y=True)
    fit_and_report("NumPy", *data)
    with sklearn.config_context(array_api_dispatch=True):
        fit_and_report("tensorweft", *(tw.asarray(array, dtype=tw.float32) for array in data))
