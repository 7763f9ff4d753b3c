"""Image sources: the Met, local files, URL tables, Hugging Face datasets and user plug-ins.

`factory.open_source` is the entry point. It returns a `CandidateProvider`, which is either a
`LocalProvider` around a `Source`, or a `RemoteProvider` that downloads one image per candidate.
"""
