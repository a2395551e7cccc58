checks:
  - {type: evaluate_file_exist, args: {file: run_outputs/summary.txt}}
  - {type: log_contains, path: run_logs/faults.jsonl, value: apply}
