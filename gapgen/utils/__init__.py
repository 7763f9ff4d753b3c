"""General infrastructure: files, hashes, executors, plug-ins and the training loop."""
