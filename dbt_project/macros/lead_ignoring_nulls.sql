{# The next non-null value of `expression` in the window. DuckDB and Spark have different syntax for it. #}
{% macro lead_ignoring_nulls(expression) -%}
    lead({{ expression }}{{ ' ignore nulls)' if target.type == 'duckdb' else ') ignore nulls' }}
{%- endmacro %}
