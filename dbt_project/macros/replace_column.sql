{# All columns of `relation`, with `expression` as `column`. DuckDB and Spark have different syntax for it. #}
{% macro replace_column(relation, column, expression) -%}
    {%- if target.type == 'duckdb' -%}
        {{ relation }}.* replace ({{ expression }} as {{ column }})
    {%- else -%}
        {{ relation }}.* except ({{ column }}), {{ expression }} as {{ column }}
    {%- endif -%}
{%- endmacro %}
