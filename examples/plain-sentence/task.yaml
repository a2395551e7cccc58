id: plain-sentence
request: Build a tip calculator that shows the total with a 15% tip.
criteria:
  - Calculate shows the bill plus 15%.
