# `honcho start` runs these with the settings in .env (see .env.example). The others wait for the migration.
# honcho stops everything when one entry exits, so `migrate` idles once it has succeeded. On a platform with a
# release phase, make that entry `release: ledgerflow migrate`.
web: exec ledgerflow serve --host 0.0.0.0 --port ${PORT:-8000}
migrate: ledgerflow migrate && exec tail -f /dev/null
worker: exec ledgerflow worker
orchestrator: exec ledgerflow orchestrator
beat: exec ledgerflow beat
flower: exec ledgerflow flower --host 0.0.0.0 --port ${FLOWER_PORT:-5555}
