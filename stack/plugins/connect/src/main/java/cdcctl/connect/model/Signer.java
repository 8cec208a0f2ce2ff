package cdcctl.connect.model;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.security.GeneralSecurityException;
import java.security.MessageDigest;
import java.util.HexFormat;
import java.util.Optional;
import javax.crypto.Mac;
import javax.crypto.spec.SecretKeySpec;

/** HMAC-SHA256, in hex. A signed message is the 64 digits of its body's HMAC, then the body. */
public final class Signer {
    private static final int DIGITS = 64;
    private final Mac mac;

    public Signer(String key) {
        try {
            mac = Mac.getInstance("HmacSHA256");
            mac.init(new SecretKeySpec(key.getBytes(UTF_8), "HmacSHA256"));
        } catch (GeneralSecurityException e) {
            throw new IllegalStateException(e);
        }
    }

    public String hash(String text) {
        return HexFormat.of().formatHex(mac.doFinal(text.getBytes(UTF_8)));
    }

    public String sign(String body) {
        return hash(body) + body;
    }

    public Optional<String> open(String message) {
        if (message.length() <= DIGITS) {
            return Optional.empty();
        }
        String body = message.substring(DIGITS);
        byte[] claimed = message.substring(0, DIGITS).getBytes(UTF_8);
        return MessageDigest.isEqual(claimed, hash(body).getBytes(UTF_8)) ? Optional.of(body) : Optional.empty();
    }
}
