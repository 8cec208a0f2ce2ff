# Every connection, to the API and between the services, must show the pipeline's certificate.
security.ssl.protocol: TLSv1.2
security.ssl.algorithms: TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256
security.ssl.rest.authentication-enabled: true
{% for side in ["internal", "rest"] %}
security.ssl.{{ side }}.enabled: true
{% for store in ["keystore", "truststore"] %}
security.ssl.{{ side }}.{{ store }}: secrets/flink.p12
security.ssl.{{ side }}.{{ store }}-password: {{ keystore_password }}
{% endfor %}
security.ssl.{{ side }}.key-password: {{ keystore_password }}
{% endfor %}
