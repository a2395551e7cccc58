task_id: package
agent: {timeout_sec: 120}
environment: {cpus: 1, memory_mb: 512, storage_mb: 256, allow_internet: false}
