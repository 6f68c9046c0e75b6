FROM python:3.11-slim AS build
RUN pip install --no-cache-dir uv
ENV UV_PROJECT_ENVIRONMENT=/opt/ledgerflow UV_COMPILE_BYTECODE=1 UV_PYTHON_DOWNLOADS=never UV_NO_CACHE=1
WORKDIR /source
# Dependencies first, so that a change to the code reuses their layer.
COPY pyproject.toml README.md ./
RUN uv sync --no-dev --no-install-project
COPY . .
RUN uv sync --no-dev --no-editable

FROM python:3.11-slim
RUN useradd --uid 1000 --create-home ledgerflow && install -d -o ledgerflow /data
COPY --from=build /opt/ledgerflow /opt/ledgerflow
# Mount or copy your own workflows into /app, and name their module in LEDGERFLOW_APP.
ENV PATH=/opt/ledgerflow/bin:$PATH PYTHONPATH=/app PYTHONUNBUFFERED=1 LEDGERFLOW_APP=ledgerflow.demo.meeting
USER ledgerflow
WORKDIR /data
EXPOSE 8000
CMD ["ledgerflow", "serve", "--host", "0.0.0.0", "--port", "8000"]
