# What the columns of the logs mean.
unit: Unit
time: {column: Timestamp, zone: UTC, max_gap: 8min, split_every: 1d}
observation: [Temperature, Setpoint, Flow, Inlet]
action: {columns: Heat, low: 0, high: 100}
manual: Mode = 'MAN'
# lead() is the next row's reading. The second term charges for moving the heater.
reward: {sql: "-pow(lead(Temperature) - Setpoint, 2) - 0.05 * pow(coalesce(Heat - lag(Heat), 0), 2)"}
