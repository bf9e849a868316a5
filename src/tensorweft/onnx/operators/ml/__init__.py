"""The `ai.onnx.ml` domain, which converters of scikit-learn, LightGBM and XGBoost models write."""
