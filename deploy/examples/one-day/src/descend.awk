# Reads a point on each line, and prints the fit of y = slope * x + offset as JSON.
{ x[NR] = $1; y[NR] = $2 }

END {
  for (step = 0; step <= steps; step++) {
    loss = by_slope = by_offset = 0
    for (at = 1; at <= NR; at++) {
      error = slope * x[at] + offset - y[at]
      loss += error * error / NR
      by_slope += 2 * error * x[at] / NR
      by_offset += 2 * error / NR
    }
    if (loss > 1000) {
      # This is how Python would write the loss of a run that has diverged.
      print "{\"loss\": NaN}"
      exit
    }
    if (step < steps) {
      slope -= rate * by_slope
      offset -= rate * by_offset
    }
  }
  printf "{\"loss\": %.4f, \"slope\": %.2f}\n", loss, slope
}
