id: files
request: Write report.docx from sales.csv.
workspace: inputs
references: [inputs/sales.csv]
weights: {checks: 0.4, judge: 0.6}
checks:
  - {id: opens, type: file_format_valid, path: report.docx}
  - {id: regions, type: contain, path: report.docx, weight: 2, args: {keywords: [North, South]}}
  - {type: not_contain, path: report.docx, args: {keywords: [TODO]}}
artifacts:
  - path: report.docx
    criteria:
      - The report has a summary.
      - id: figures
        text: Every figure agrees with the sales data.
        weight: 3
        levels: {0: None agree., 1: One agrees., 2: Half agree., 3: One differs., 4: All agree.}
