{# A table filled by one query for each day of the calendar. The variable `day` selects the impressions file to read. #}
{% materialization by_day, adapter='duckdb' %}
    {% set relation = this.incorporate(type='table') %}
    {% set query_view = relation.identifier ~ '_query' %}
    {% set days = run_query("select day from " ~ ref('stg_calendar') ~ " order by day").columns[0].values() %}
    {% call statement('main') %}
        create or replace view {{ query_view }} as {{ sql }};
        create or replace table {{ relation }} as select * from {{ query_view }} limit 0;
        {% for day in days %}
            set variable day = '{{ day }}';
            insert into {{ relation }} select * from {{ query_view }} where day = '{{ day }}';
        {% endfor %}
        reset variable day;
        drop view {{ query_view }};
    {% endcall %}
    {% do adapter.commit() %}
    {{ return({'relations': [relation]}) }}
{% endmaterialization %}
