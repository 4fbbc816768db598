"""Trains on CartPole and prints the algorithm's own totals: `train.py PPO|IMPALA ITERATIONS`."""

import json
import sys
import time

import ray
from ray.rllib.algorithms.impala import IMPALAConfig
from ray.rllib.algorithms.ppo import PPOConfig

name, iterations = sys.argv[1], int(sys.argv[2])
ray.init()
if name == "PPO":
    config = PPOConfig().training(train_batch_size_per_learner=2000, num_epochs=4)
else:
    config = IMPALAConfig().reporting(min_time_s_per_iteration=3)
    config.learners(num_learners=1, num_aggregator_actors_per_learner=1)
algorithm = config.environment("CartPole-v1").env_runners(num_env_runners=2).build_algo()
for _ in range(iterations):
    result = algorithm.train()
# Workers report to Ray's metrics agent every few seconds, and not when they exit.
time.sleep(15)
learners = result["learners"]["__all_modules__"]
totals = {
    "iterations": result["training_iteration"],
    "seconds": result["time_total_s"],
    "sampled": result["env_runners"]["num_env_steps_sampled_lifetime"],
    "trained": learners["num_env_steps_trained_lifetime"],
    "module_steps_trained": learners["num_module_steps_trained_lifetime"],
}
print(json.dumps({key: float(value) for key, value in totals.items()}))
algorithm.stop()
