"""Simulators that a worker process can import."""

import os


class CustomError(Exception):
    pass


def failing(rng, theta, n):
    raise CustomError(7, "stiff")


def dying(rng, theta, n):
    os._exit(1)
