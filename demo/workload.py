"""A little of everything that the dashboard has a page for."""

import time

import ray
from ray import serve
from ray.util.placement_group import placement_group


def square(number: int) -> int:
    time.sleep(0.05)
    print(f"squaring {number}")
    return number * number


def divide(number: int) -> float:
    return 1 / number


class Tally:
    def __init__(self) -> None:
        self.total = 0

    def add(self, number: int) -> int:
        self.total += number
        return self.total


class Greeter:
    def __call__(self, name: str) -> str:
        return f"hello, {name}"


def main() -> None:
    ray.init()
    squares = ray.get([ray.remote(square).remote(number) for number in range(20)])
    ray.wait([ray.remote(divide).remote(0)])  # fails, as something to look into
    ray.get(placement_group([{"CPU": 0.5}], name="reserved").ready())
    tally = ray.remote(Tally).remote()
    print(ray.get([tally.add.remote(number) for number in squares])[-1])  # type: ignore[attr-defined]
    print(ray.data.range(10_000).filter(lambda row: row["id"] % 2).sum("id"))
    serve.start(proxy_location="Disabled")  # The demo opens no port that it does not need.
    greeter = serve.deployment(Greeter, ray_actor_options={"num_cpus": 0})
    print(serve.run(greeter.bind(), name="greeter").remote("Ray").result())
    time.sleep(2)  # Ray reports a driver's tasks once a second, and not when it exits.


if __name__ == "__main__":
    main()
