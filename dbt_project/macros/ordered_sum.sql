{# The sum of the double `expression` in ascending order, so that its rounding does not depend on the order of the rows. #}
{% macro ordered_sum(expression) -%}
    {%- if target.type == 'duckdb' -%}
        sum({{ expression }} order by {{ expression }})
    {%- else -%}
        aggregate(
            array_sort(collect_list({{ expression }})), cast(null as double), (total, term) -> coalesce(total, 0) + term
        )
    {%- endif -%}
{%- endmacro %}
