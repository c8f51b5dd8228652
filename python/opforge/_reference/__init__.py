"""A second implementation of the language, on Python's own parser and PyTorch's arithmetic.

It shares nothing with the generator, which is what makes it an oracle. It assumes a description that the
generator has accepted.
"""
