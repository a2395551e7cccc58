id: quarterly-report
request: >
  Write the third-quarter sales report for the management team as report.docx, from sources/sales.csv.
  Open with a summary, give each region's units and revenue, and close with a recommendation.
references: [sources/sales.csv]
checks:
  - {id: opens, type: file_format_valid, path: report.docx}
  - {id: names-regions, type: contain, path: report.docx, args: {keywords: [North, South, East, West]}}
  - {id: finished, type: not_contain, path: report.docx, args: {keywords: [TODO, lorem ipsum]}}
artifacts:
  - path: report.docx
    criteria:
      - id: figures
        text: Every figure agrees with the sales data, or follows from it.
        weight: 3
        levels:
          0: Most figures are wrong or invented.
          1: Several figures are wrong.
          2: One figure is wrong.
          3: All figures are right, but one is rounded or labelled in a way that could mislead.
          4: All figures are right and clearly labelled.
      - id: coverage
        text: The report gives units and revenue for each of the four regions.
        weight: 2
        levels:
          0: No region has figures.
          1: One region has both.
          2: Two regions have both.
          3: Three regions have both.
          4: All four regions have both.
      - id: structure
        text: It opens with a summary and closes with a recommendation that the data motivates.
        levels:
          0: It has neither.
          1: It has only one of them.
          2: It has both, but the recommendation is generic.
          3: It has both, and the recommendation draws on the data but names no action.
          4: It has both, and the recommendation names an action and the data behind it.
