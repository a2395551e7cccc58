# yaml-language-server: $schema=task.schema.json
id: meeting-summary
request: Summarise notes.txt in summary.md, with the budget that was agreed.
attachments: [notes.txt]
references: [notes.txt]
checks:
  - {id: exists, type: file_exist, args: {file: summary.md}}
  - {id: budget, type: contain, args: {file: summary.md, keywords: ["2,500"]}}
# Artifacts are graded from 0 to 4 by a --model. `refuto rubric draft` writes criteria for them.
# artifacts:
#   - path: summary.md
#     criteria:
#       - {id: faithful, text: Every statement agrees with the notes., weight: 2}
