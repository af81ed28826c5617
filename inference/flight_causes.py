"""Attribute each arrival of the bundled flights, whose true departure is known.

python inference/flight_causes.py [FIT.nc]
"""

import sys
from importlib import resources

import pandas as pd

import bayestpp as bt

if __name__ == "__main__":
    events = bt.load_flights()
    fit = bt.load(sys.argv[1]) if sys.argv[1:] else bt.DelayedHawkes(480).fit(events, seed=0)
    # Sorted as the rows of `to_frame` are. Flights that tie are told apart by chance.
    flights = pd.read_csv(resources.files("bayestpp.data") / "flights_jfk.csv.gz")
    flight = (
        flights.sample(frac=1, random_state=0)
        .sort_values(["sequence", "time", "type"])["flight"]
        .to_numpy()
    )
    table = fit.attribute()
    table = table[table["type"].astype(str).str.startswith("arr_")]
    route = table["parent_type"].astype(str) == table["type"].astype(str).str.replace("arr", "dep")
    first = table.drop_duplicates("event")
    right = (first["cause"] == "event") & (
        flight[first["parent"].fillna(0).to_numpy(int)] == flight[first["event"]]
    )
    scores = pd.DataFrame(
        {
            "type": first["type"].to_numpy(),
            "own route": (table["probability"] * route).groupby(table["event"]).sum().to_numpy(),
            "true flight first": right.to_numpy(),
        }
    )
    print(scores.groupby("type", observed=True).mean().round(3))
    print(scores.drop(columns="type").mean().round(3).to_string())
