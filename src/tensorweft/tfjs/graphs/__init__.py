"""Graph models: TensorFlow graphs as the TF.js converter writes them."""
