"""Needs several executors, then none, then one again."""

import time

from pyspark import SparkContext

spark = SparkContext(appName="spark")


def slow_square(number: int) -> int:
    time.sleep(1)
    return number * number


def executors() -> int:
    # The driver is in the list too.
    return len(spark._jsc.sc().statusTracker().getExecutorInfos()) - 1


print("squares:", spark.parallelize(range(24), 24).map(slow_square).sum())
print("executors:", executors())
while executors() > 0:
    time.sleep(0.5)
print("count:", spark.parallelize(range(10), 1).count())
spark.stop()
