"""A model is a chain of parts: a front end, an encoder, a head and a decision.

`chain` says what each kind of part does, `catalogue` lists the parts, and `options` declares their options.
"""
