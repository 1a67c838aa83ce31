"""`python -m rankjax`: the main job on a built-in example."""

import argparse

import jax
import matplotlib

import rankjax as rj


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m rankjax", description=__doc__)
    parser.add_argument("picture", nargs="?", default="rankjax-demo.png", help="where to save it")
    picture = parser.parse_args().picture
    matplotlib.use("Agg")

    model = rj.models.Gamma()
    data = model(jax.random.key(1), {"shape": 2.0, "scale": 1.5}, 50)
    print("Fitting a gamma model to 50 draws with shape 2 and scale 1.5 (mean 3).\n", flush=True)
    bounds = {"shape": (0.01, 100), "scale": (0.01, 100)}
    derived = {"mean": lambda theta: theta["shape"] * theta["scale"]}
    result = rj.infer(model, data, bounds, key=0, derived=derived)
    print(result, flush=True)
    result.plot().savefig(picture, dpi=120)
    print(f"\nSaved {picture}")


if __name__ == "__main__":
    main()
