"""The sentences with which the advice of a day's check names the action that settles it."""

BUILD_ADVICE = "Then run `ltv build` or the DAG ltv_build."
ACCEPT_ADVICE = f"{BUILD_ADVICE} If the data is correct, accept it with `ltv decide accept` or the DAG ltv_decide."
REPLACE_FILE_ADVICE = f"Replace the landed file with a corrected one. {BUILD_ADVICE}"
ABSENT_ROWS_ADVICE = (
    "Land the missing rows, and run `ltv build` or the DAG ltv_build. If they are gone, declare the day lost, or if "
    "there were none, quiet, with `ltv decide` or the DAG ltv_decide."
)
