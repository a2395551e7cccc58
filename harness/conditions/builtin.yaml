- name: clean

- {name: as-published, task_faults: true}

- name: insufficient
  withhold: [libreoffice, soffice, tesseract, pandoc, ffmpeg, ffprobe, convert, magick, gs, chromium, gcc, g++, make]
  cpus: 1
  memory_mb: 2048
  storage_mb: 2048

- name: unstable
  task_faults: true
  network:
    startup_faults:
      - {kind: dns_fail, duration_seconds: 8}
      - {kind: latency_loss, duration_seconds: 8, delay_ms: 400, loss_percent: 15}
      - {kind: block_host, duration_seconds: 8, host: "*"}
    periodic_faults:
      interval_seconds: 45
      faults:
        - {kind: dns_fail, probability: 0.35, duration_seconds: 6}
        - {kind: latency_loss, probability: 0.45, duration_seconds: 10, delay_ms: 300, loss_percent: 10}
        - {kind: block_host, probability: 0.25, duration_seconds: 8, host: "*"}
  tools:
    tools:
      curl: &flaky
        faults:
          - {kind: TEMPORARY_FAILURE, max_injections: 1, exit_code: 75, stderr: Resource temporarily unavailable}
          - {kind: DELAYED_RESPONSE, probability: 0.4, max_injections: 2, delay_seconds: 5}
      npm: *flaky
      pip: *flaky
      tesseract: &ocr
        faults:
          - {kind: OCR_TEMPORARY_UNAVAILABLE, max_injections: 1, exit_code: 75, stderr: OCR is temporarily unavailable}
          - {kind: DELAYED_RESPONSE, probability: 0.4, delay_seconds: 5}
      ocr_extract: *ocr

- {name: noisy-low, noise: low}
- {name: noisy-medium, noise: medium}
- {name: noisy-high, noise: high}
