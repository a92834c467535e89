FROM python:3.14-slim

# Add "spark" to EXTRAS, and a Java runtime to the image, for engine = "spark".
ARG EXTRAS=postgres,mlflow

COPY constraints.txt pyproject.toml README.md /source/
COPY dags /source/dags
COPY dbt_project /source/dbt_project
COPY ltv_ranker /source/ltv_ranker
COPY ltv_tasks /source/ltv_tasks
RUN pip install --no-cache-dir --constraint /source/constraints.txt "/source[$EXTRAS]" && rm -r /source

# A new volume takes its owner from the folder that it is mounted on.
RUN useradd --uid 1000 --create-home ltv && install -d -o ltv -g ltv -m 700 /workspace /secrets /decisions
USER ltv
WORKDIR /workspace
ENV LTV_HOME=/workspace HF_HOME=/workspace/models
CMD ["ltv", "--help"]
