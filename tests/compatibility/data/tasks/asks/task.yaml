id: asks
asks: [ICM/ICM.json]
mode: multi-choice
decay: linear
ask_budget: 2
tick_seconds: 0.5
