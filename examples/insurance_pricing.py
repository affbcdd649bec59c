"""Price motor policies: claims a year times the cost of a claim, and a Tweedie model of both.

    python examples/insurance_pricing.py [policies.csv]

The file has the columns of the French motor data, freMTPL2 (CASdatasets, Dutang and Charpentier),
with each policy's total in ClaimAmount. Without one, similar policies are generated.
"""

import sys

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

import fastlin as fl


def generate_policies(rows: int = 100_000) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    age, bonus = rng.integers(18, 85, rows), 50 + rng.geometric(0.1, rows)
    area, fuel = rng.integers(0, 5, rows), rng.choice(["Diesel", "Regular"], rows)
    exposure = rng.uniform(0.01, 1, rows)
    rate = 0.06 * np.exp(0.02 * (bonus - 50) + 0.1 * area + np.exp((18 - age) / 6))
    claims = rng.poisson(rate * exposure)
    return pd.DataFrame(
        {
            "Area": np.array(list("ABCDE"))[area],
            "VehGas": fuel,
            "DrivAge": age,
            "BonusMalus": bonus,
            "Exposure": exposure,
            "ClaimNb": claims,
            "ClaimAmount": rng.gamma(claims, np.where(fuel == "Diesel", 2200, 1700)),
        }
    )


policies = pd.read_csv(sys.argv[1]) if len(sys.argv) > 1 else generate_policies()
columns = policies.columns.drop(["IDpol", "Exposure", "ClaimNb", "ClaimAmount"], errors="ignore")
train, test = train_test_split(policies, random_state=0)

# The offset makes the model one of claims a year, however long a policy ran.
frequency = fl.LinearRegression(loss="poisson", bins=5)
frequency.fit(train[columns], train.ClaimNb, offset=np.log(train.Exposure))
print(frequency.summary(train[columns], train.ClaimNb, offset=np.log(train.Exposure)))

paid = train[(train.ClaimNb > 0) & (train.ClaimAmount > 0)]
severity = fl.LinearRegression(loss="gamma", l2=0.01)
severity.fit(paid[columns], paid.ClaimAmount / paid.ClaimNb, sample_weight=paid.ClaimNb)

direct = fl.LinearRegression(loss="tweedie", bins=5)
direct.fit(train[columns], train.ClaimAmount / train.Exposure, sample_weight=train.Exposure)

premiums = {  # a year
    "frequency × severity": frequency.predict(test[columns], offset=0)
    * severity.predict(test[columns]),
    "Tweedie": direct.predict(test[columns]),
}
print(f"\nClaims on the test policies cost {test.ClaimAmount.sum():,.0f}.")
for name, premium in premiums.items():
    earned = (premium * test.Exposure).sum()
    print(f"{name}: premiums over claims {earned / test.ClaimAmount.sum():.3f}")
