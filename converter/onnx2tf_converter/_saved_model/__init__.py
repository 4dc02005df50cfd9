"""The second emitter: a core graph as a TensorFlow graph. Only `saved_model` can be imported without TensorFlow."""
