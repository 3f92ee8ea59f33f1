# An example of a spec for logs whose column names do not explain themselves.
# Draft your own with: replaylake import 'logs/*.csv' --suggest
unit: machine
time: {column: timestamp, zone: UTC, max_gap: 15min, split_every: 1d}
observation: [temperature, load]
action: {columns: [valve], low: 0, high: 100}
reward: {sql: "-abs(temperature - 21)"}
