"""One module a training framework. Lightning needs none: it takes a `Loader` as it is."""
