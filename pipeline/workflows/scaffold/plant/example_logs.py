"""Writes six weeks of logs from two simulated heaters under PID control. Your own exports replace them."""

from replaylake.envs.plants import PLANTS, write_logs

ROWS_A_WEEK = 7 * 24 * 12

if __name__ == "__main__":
    write_logs(PLANTS["heater"], "logs/example.csv", seed=0, units=2, steps=6 * ROWS_A_WEEK)
    print("Wrote logs/example.csv")
